from priorfield.cli import main

main()
