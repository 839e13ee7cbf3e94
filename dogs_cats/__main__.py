from dogs_cats.cli import main

main()
