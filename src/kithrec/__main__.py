from kithrec.cli.main import main

main()
