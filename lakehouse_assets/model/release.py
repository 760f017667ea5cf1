"""This package's version. The build reads it here, which spares a search of installed packages."""

VERSION = "0.1.0"
