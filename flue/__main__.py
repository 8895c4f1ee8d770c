import sys

if __name__ == "__main__":
    if not sys.flags.safe_path:
        del sys.path[0]  # `-m` puts the current folder first, where a json.py would shadow our imports

    from flue.cli.main import main

    main()
