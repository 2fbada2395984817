"""This package reads and writes files.

`seldojax.tables.files.read_table` is the way in for a table, and docs/files.md states its results.
A table passes through these steps:

1. `decoding` decompresses a file, and turns its text into UTF-8.
2. `splitting` splits text into cells. `workbook` takes the cells of a sheet instead.
3. `layout` finds the header and the rows of data. `titles` finds what stands above them, and
   `footers` the totals and footnotes below.
4. `header` names the columns.
5. `cells` decides whether a column holds numbers, flags or categories, and reads it.

`parquet` replaces the first three steps for Parquet, and `sources` gives the three formats one
interface. `dates` reads dates for the encoder of features, in frames as well as in files.

Every file is written through `atomic`. `marked` and `destination` decide what a new file may
replace, and `envelope` holds what all versioned JSON files share.

This module imports none of them, so that saving a JSON file loads neither pandas nor Arrow.
"""
