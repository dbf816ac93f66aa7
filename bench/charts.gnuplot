# Draws charts.svg from the medians that table.awk wrote.
set terminal svg size 1000,720 font "sans,13" background "white"
set output "charts.svg"
set multiplot layout 2,2
set grid linecolor "#dddddd"
set key top left reverse Left
set style data linespoints
set logscale x 2
set logscale y 10
set linetype 1 linecolor "#d55e00" linewidth 3 pointtype 7 pointsize 0.4
set linetype 2 linecolor "#0072b2" linewidth 1.5 pointtype 5 pointsize 0.4
set linetype 3 linecolor "#009e73" linewidth 1.5 pointtype 9 pointsize 0.4
set linetype 4 linecolor "#777777" linewidth 1.5 pointtype 13 pointsize 0.4

entrants = "reprise ob1 ucx mpich"
rows(suite, entrant, pattern) = sprintf("< grep '^%s.%s' %s.medians", entrant, pattern, suite)

set xlabel "message size"
set xtics ("1 B" 1, "32 B" 32, "1 KiB" 2**10, "32 KiB" 2**15, "1 MiB" 2**20, "32 MiB" 2**25)
set title "Latency"
set ylabel "µs, one way"
plot for [entrant in entrants] rows("sizes", entrant, "latency") using 3:($4 / 1000) title entrant

set title "Bandwidth"
set ylabel "GB/s"
unset logscale y
plot for [entrant in entrants] rows("sizes", entrant, "stream") using 3:($3 / $4) title entrant

set logscale y 10
set xtics autofreq
set xtics 64, 4 format "%.0f"
set format y "%.0f"
set yrange [10:]
set ylabel "ns for each message"
do for [queue in "posted unexpected"] {
    set title "Matching: " . queue . " queue"
    set xlabel "depth of the queue"
    plot for [entrant in entrants] rows("matching", entrant, queue) using 3:4 title entrant
}
