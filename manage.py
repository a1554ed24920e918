#!/usr/bin/env python
from reach_site.cli import main

if __name__ == "__main__":
    main()
