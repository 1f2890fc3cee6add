from modelyard.cli.startup.entry import main

main()
