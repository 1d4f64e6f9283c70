from fraudline.cli import main

main()
