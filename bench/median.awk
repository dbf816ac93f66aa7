# Leaves the values sorted.
function median(values, count,    i, j, swapped) {
    for (i = 2; i <= count; i++)
        for (j = i; j > 1 && values[j - 1] > values[j]; j--) {
            swapped = values[j]; values[j] = values[j - 1]; values[j - 1] = swapped
        }
    return (values[int((count + 1) / 2)] + values[int(count / 2) + 1]) / 2
}
