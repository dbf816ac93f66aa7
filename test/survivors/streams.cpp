// A random walk, with C++'s streams and file system library.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>
#include <string>

namespace fs = std::filesystem;

static long advance_counter(const fs::path &path)
{
    long count = 0;
    std::ifstream(path) >> count;
    std::ofstream(path.string() + ".new") << ++count << '\n';
    fs::rename(path.string() + ".new", path);
    return count;
}

int main(int argc, char **argv)
{
    int rank = 0;
    int size = 0;
    std::ios::sync_with_stdio(false);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    const fs::path home = fs::path("results") / std::to_string(rank);
    fs::create_directories(home);
    std::mt19937 random(rank);
    std::ofstream trail(home / "trail");
    std::ofstream shared("appended", std::ios::app);
    long place = 0;

    for (int step = 0; step < 40; step++) {
        place += static_cast<long>(random() % 1000) * advance_counter(home / "counter");
        MPI_Allreduce(MPI_IN_PLACE, &place, 1, MPI_LONG, MPI_BXOR, MPI_COMM_WORLD);
        trail << step << ' ' << place << std::string(500, '.') << '\n';
        fs::copy_file(home / "counter", home / ("copy-" + std::to_string(step)));
        fs::remove(home / ("copy-" + std::to_string(step - 2)));
        if (0 == rank) {
            std::cout << "step " << step << ' ' << place << std::endl;
        }
        for (int turn = 0; turn < size; turn++) {
            if (turn == rank) {
                shared << step << ' ' << rank << std::endl;
                std::fstream("appended", std::ios::in | std::ios::out | std::ios::ate) << "ate\n";
            }
            MPI_Barrier(MPI_COMM_WORLD);
        }
    }
    MPI_Finalize();
}
