"""The abstract `Source`, and the options of files and topics that the readers need."""
