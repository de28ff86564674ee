"""For launchers that take a module: accelerate launch -m parallel_synthesis train ..."""

from parallel_synthesis.cli.main import main

if __name__ == "__main__":
    main()
