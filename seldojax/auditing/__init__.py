"""This package audits a table of decisions or scores, with no constraint to write.

| Module | Job |
| --- | --- |
| `audit` | `audit`, which calls the others and gathers their figures. Start here. |
| `spellings` | The words for an unknown value, and reading a frame's text as a file's is read. |
| `groups` | Reading the columns of groups, and finding the rows that must be withheld. |
| `selection` | Reading who is selected, from decisions, a threshold or the median. |
| `ratios` | The intervals of the impact ratios, on which the verdicts rest. |
| `labels` | Comparing the predictions with the target, in the rows that have a label. |
| `notes` | Sentences on whatever may have been read otherwise than was meant. |

`reports.audit_schema` describes the result's keys, and docs/audits.md has the proof.
"""
