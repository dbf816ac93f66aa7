# Turns "repeat entrant pattern size value" rows into a Markdown table of medians. The speed-up is
# that of the first entrant over the best of the others, taken within each repeat, with its range.
# The medians also go to the file named by `medians`, for the charts. It needs median.awk.

function print_header(    e) {
    printf "| pattern | size |"
    for (e = 1; e <= entrant_count; e++)
        printf " %s |", entrants[e]
    print (entrant_count > 1 ? " speed-up | range |" : " range |")
    for (e = -(entrant_count > 1); e <= entrant_count + 2; e++)
        printf "| --- "
    print "|"
}

function print_point(point,    e, r, middle, best, best_middle, series, parts) {
    split(point, parts, "\t")
    printf "| %s | %s |", parts[1], parts[2]
    for (e = 1; e <= entrant_count; e++) {
        for (r = 1; r <= repeats; r++)
            series[r] = value[point, entrants[e], r]
        middle = median(series, repeats)
        printf " %.0f |", middle
        print entrants[e] "\t" point "\t" middle >medians
        if (e == 2 || (e > 2 && middle < best_middle)) {
            best = entrants[e]; best_middle = middle
        }
    }
    if (entrant_count == 1) {
        printf " %.0f to %.0f |\n", series[1], series[repeats]
        return
    }
    for (r = 1; r <= repeats; r++)
        series[r] = value[point, best, r] / value[point, entrants[1], r]
    printf " %.2f of %s |", median(series, repeats), best
    printf " %.2f to %.2f |\n", series[1], series[repeats]
}

BEGIN { FS = "\t" }

NF == 5 {
    point = $3 "\t" $4
    if (!(point in runs))
        points[++point_count] = point
    if (!($2 in runs))
        entrants[++entrant_count] = $2
    runs[point] = runs[$2] = 1
    repeats = ++runs[point, $2]
    value[point, $2, repeats] = $5 + 0
}

END {
    print_header()
    for (p = 1; p <= point_count; p++)
        print_point(points[p])
}
