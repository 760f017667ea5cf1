"""The memory that one table's refresh aims to stay within, and each part's share of it.

All are bytes of rows as Polars holds them, however well they compress.
"""

TOTAL_BYTES = 1 << 30

SLICE_BYTES = TOTAL_BYTES // 16
"""The rows that are merged or compared at once. That takes several times their own size."""
FILE_BYTES = TOTAL_BYTES // 8
"""The rows that wait to be written as one data file."""
ROW_GROUP_BYTES = TOTAL_BYTES // 256
"""A scan reads some dozens of row groups ahead, so their size bounds its memory."""
REARRANGED_BYTES = TOTAL_BYTES // 4
"""The rows that are held where each further pass would read a table again."""
