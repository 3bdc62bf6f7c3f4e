from emusandbox.cli import main

main()
