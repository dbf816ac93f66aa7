! Heat in a rod, with Fortran's kinds of file. It has OpenMP threads if it is built for them.
program rod
  use mpi
  implicit none
  integer, parameter :: cells = 4000, steps = 40
  double precision :: heat(0:cells + 1), next(cells), saved(cells), sums(cells), total
  integer :: rank, ranks, step, turn, i, error, history, field, direct, scratch, unit
  character(32) :: name

  call MPI_Init_thread(MPI_THREAD_FUNNELED, i, error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  heat = [(dble(mod(i * (rank + 3), 17)), i = 0, cells + 1)]

  write (name, '(i0)') rank
  open (newunit=history, file='history-'//name, status='new')
  open (newunit=field, file='field-'//name, form='unformatted', action='write')
  open (newunit=direct, file='direct-'//name, access='direct', recl=8)
  open (newunit=scratch, status='scratch', form='unformatted')

  do step = 1, steps
    call exchange(cells, 1, 0)
    call exchange(1, -1, cells + 1)
    !$omp parallel do
    do i = 1, cells
      next(i) = (heat(i - 1) + 2 * heat(i) + heat(i + 1)) / 4
    end do

    ! The result goes through the files, so a wrong one shows.
    rewind (scratch)
    write (scratch) next
    call MPI_Allreduce(next, sums, cells, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
    total = sum(sums**2)
    rewind (scratch)
    read (scratch) saved
    heat(1:cells) = saved
    if (step > 4) read (direct, rec=mod(step, 4) + 1) heat(7)
    write (direct, rec=mod(step, 4) + 1) heat(9)

    write (history, '(i6, es24.16)') step, total
    if (mod(step, 3) == 0) flush (history)
    write (field) step, heat
    open (newunit=unit, file='restart-'//name, status='replace', access='stream')
    write (unit) heat(1:cells - step)
    close (unit)
    if (rank == 0) print '(a, i6, es24.16)', 'step', step, total

    do turn = 0, ranks - 1
      if (turn == rank) then
        open (newunit=unit, file='in-turn', position='append')
        write (unit, *) step, rank, heat(1)
        close (unit)
      end if
      call MPI_Barrier(MPI_COMM_WORLD, error)
    end do
  end do
  call MPI_Finalize(error)

contains

  subroutine exchange(from, direction, to)
    integer, intent(in) :: from, direction, to
    call MPI_Sendrecv(heat(from), 1, MPI_DOUBLE_PRECISION, modulo(rank + direction, ranks), 0, &
                      heat(to), 1, MPI_DOUBLE_PRECISION, modulo(rank - direction, ranks), 0, &
                      MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
  end subroutine
end program
