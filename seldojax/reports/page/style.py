"""This module holds the style sheet that every page has inside it."""

# A long word in a name or a remark may break anywhere, so that it cannot push the figures out of
# view. The least widths keep a column from shrinking to single letters.
_EVERYWHERE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff; max-width: 52em;
  margin: 2em auto; padding: 0 1em; overflow-wrap: break-word; print-color-adjust: exact; }
h1 { font-size: 1.6em; line-height: 1.25; }
h2 { font-size: 1.2em; margin: 1.8em 0 .4em; border-bottom: 1px solid #ccc; }
h3 { font-size: 1em; margin: 1.2em 0 .2em; }
p { margin: .6em 0; }
.promise { border-left: 4px solid #0072b2; padding: .1em 1em; margin: 1em 0; background: #f2f7fb; }
.promise p:first-child { font-size: 1.2em; font-weight: 600; }
small, .note { color: #555; font-size: .875em; }
small { display: block; min-width: 9.5em; }
code { font-size: .9em; }
code, small, tbody th, .record td { overflow-wrap: anywhere; }
.scroll { overflow-x: auto; }
.scroll + .scroll { margin-top: 1em; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .35em .5em; border-bottom: 1px solid #e2e2e2; text-align: right; }
thead th { font-size: .875em; vertical-align: bottom; border-bottom-color: #888; }
th:first-child, .record td { text-align: left; }
tbody th { font-weight: normal; width: 30%; min-width: 9em; }
.record th { color: #555; width: 12em; vertical-align: top; }
.record ul { margin: 0; padding-left: 1.2em; }
strong { color: #a33c00; }
td:has(svg) { width: 12em; min-width: 9em; }
svg { width: 100%; height: 2em; display: block; overflow: visible; }
.scale { display: flex; justify-content: space-between; }
.grid { stroke: #bbb; }
.certified { color: #0072b2; stroke: #0072b2; fill: #0072b2; }
.unconstrained { color: #666; stroke: #666; fill: #fff; }
"""

# A phone has no room for a name beside its figures. So each row's name and its picture get lines
# of their own, and the figures share the whole width equally, under headings that stay in view.
_ON_A_PHONE = """
@media screen and (max-width: 44em) {
  h1 { font-size: 1.35em; }
  .scroll { overflow: visible; }
  table, thead, tbody { display: block; font-size: .925em; }
  thead { position: sticky; top: 0; background: #fff; }
  tr { display: flex; flex-wrap: wrap; padding: .35em 0; border-bottom: 1px solid #e2e2e2; }
  thead tr { align-items: end; border-bottom-color: #888; }
  th, td { flex: 1 1 0; min-width: 0; padding: 0 2px; border: 0; }
  th:first-child, th:has(.scale), td:has(svg) { flex-basis: 100%; }
  tbody th { font-weight: 600; }
  small { min-width: 0; }
  .record { font-size: 1em; }
}
"""

# A table of up to 12 rows stays on one sheet. A longer one may break, under repeated headings,
# since moving it whole could leave most of a sheet blank.
_IN_PRINT = """
@media print {
  body { font-size: 10pt; margin: 0; max-width: none; }
  .scroll { overflow: visible; }
  thead th { max-width: 9em; }
  h2, h3, .lead { break-after: avoid; }
  .promise, .note, tr, li { break-inside: avoid; }
  table:not(:has(tr:nth-child(13))) { break-inside: avoid; }
  .scroll + .note { break-before: avoid; }
}
@page {
  margin: 18mm;
  @bottom-right { content: "Page " counter(page) " of " counter(pages); font: 8pt sans-serif; }
}
"""

STYLE = _EVERYWHERE + _ON_A_PHONE + _IN_PRINT
