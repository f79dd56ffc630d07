"""The records that flow from measuring to storing, judging and reporting. Standard library only."""
