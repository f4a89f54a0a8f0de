from shiponce.cli.main import main

main()
