#include "tools/reprise/launch.h"
#include "tools/reprise/verb.h"

static int run(char **command)
{
    offer_components();
    select_components("pml", "custom");
    select_components("osc", "sm,pt2pt");
    exec_program(command);
}

const verb_t run_verb = {
    .name = "run",
    .operands = "PROGRAM [ARGUMENT...]",
    .summary = "run a program on pml/custom and osc/pt2pt, with no logging",
    .description = "Runs one rank of PROGRAM on pml/custom and osc/pt2pt, with no logging. Put it\n"
                   "between the launcher and the program. MCA settings that you give are kept.\n",
    .examples = "  mpirun -n 4 reprise run ./app\n"
                "  mpirun -n 4 --mca btl self,tcp reprise run ./app    # TCP only\n",
    .takes_program = true,
    .run = run,
};
