from fastols.cli import main

main()
