from gepass.cli import main

main()
