"""`python -m fastgda`, which is how `torchrun -m` starts the command line."""

from fastgda.cli import main

main()
