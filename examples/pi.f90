! Integrates pi. Rank 0 adds the parts as they arrive, so the last digits can differ between runs,
! but never between a recording and its replay.
!
!     mpifort -O2 pi.f90 -o pi
!     mpirun -n 4 reprise record -d log ./pi
program pi
    use, intrinsic :: iso_fortran_env, only: real64
    use mpi_f08
    implicit none

    integer, parameter :: strips = 1000000
    integer :: rank, ranks, i
    real(real64) :: total, part

    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks)

    total = 0
    do i = rank + 1, strips, ranks
        total = total + 4 / (1 + ((i - 0.5_real64) / strips)**2) / strips
    end do

    if (rank == 0) then
        do i = 1, ranks - 1
            call MPI_Recv(part, 1, MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &
                          MPI_STATUS_IGNORE)
            total = total + part
        end do
        print '(a, f18.16)', 'pi is about ', total
    else
        call MPI_Send(total, 1, MPI_DOUBLE_PRECISION, 0, 0, MPI_COMM_WORLD)
    end if
    call MPI_Finalize()
end program pi
