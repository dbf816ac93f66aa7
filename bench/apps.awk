# Turns the rows of the suite `apps` into a Markdown table of medians. The ratio is taken within each
# repeat. The last two columns are the protected job's own account. It needs median.awk.

function middle(app, name,    r, series) {
    for (r = 1; r <= repeats; r++)
        series[r] = value[app, name, r]
    return median(series, repeats)
}

BEGIN { FS = "\t" }

{
    if (!($3 in seen))
        apps[++app_count] = $3
    seen[$3] = 1
    repeats = $1 + 0
    value[$3, $2, repeats] = $5 + 0
}

END {
    print "| program | stock, s | protected, s | ratio | range | checkpoints | pauses, ms | logging, ms |"
    print "| --- | --- | --- | --- | --- | --- | --- | --- |"
    for (a = 1; a <= app_count; a++) {
        app = apps[a]
        for (r = 1; r <= repeats; r++)
            ratios[r] = value[app, "protect", r] / value[app, "ob1", r]
        printf "| %s | %.2f | %.2f |", app, middle(app, "ob1") / 1000, middle(app, "protect") / 1000
        printf " %.3f |", median(ratios, repeats)
        printf " %.3f to %.3f | %g |", ratios[1], ratios[repeats], middle(app, "checkpoints")
        printf " %.0f | %.0f |\n", middle(app, "pauses"), middle(app, "logging")
    }
}
