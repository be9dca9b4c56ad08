from thinkrelay.cli.main import main

main()
