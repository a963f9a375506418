from whydied.cli import main

main()
