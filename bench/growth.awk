# Turns "title ranks value" rows into a Markdown table of medians, with a column for each number of
# ranks. It needs median.awk.

BEGIN { FS = "\t" }

{
    if (!($1 in seen))
        titles[++title_count] = $1
    if (!($2 in seen))
        sizes[++size_count] = $2
    seen[$1] = seen[$2] = 1
    value[$1, $2, ++count[$1, $2]] = $3 + 0
}

END {
    printf "| Ranks |"
    for (s = 1; s <= size_count; s++) {
        printf " %d |", sizes[s]
        rule = rule " --- |"
    }
    print "\n| --- |" rule
    for (t = 1; t <= title_count; t++) {
        printf "| %s |", titles[t]
        for (s = 1; s <= size_count; s++) {
            for (i = 1; i <= count[titles[t], sizes[s]]; i++)
                series[i] = value[titles[t], sizes[s], i]
            middle = median(series, i - 1)
            printf (middle < 100 ? " %.3g |" : " %.0f |"), middle
        }
        print ""
    }
}
