"""This package says what is known about a fitted model, to people and to other programs.

A model's *certificate* is a JSON object. It holds what was promised, what the safety test found,
and the circumstances of the fit. It is saved with the model, and the page and the monitor read
nothing else about the fit. Start with `schema`, which describes its keys.

| Module | Holds |
| --- | --- |
| `schema`, `policy_schema` | The keys of a model's certificate, and of a policy's. |
| `report_json` | The keys that come from the safety test, for any `Report`. |
| `certificate` | The keys that record the fit: its date, its rows and its assumptions. |
| `group_sets` | The sets of groups that the constraints compare, and the rows of each group. |
| `group_rates` | The key `comparisons`, with each group's rates on the safety rows. |
| `performance` | The keys `performance`, `class_counts` and `errors`, on how well it predicts. |
| `differencing` | Choosing the groups of those keys, so that no subtraction singles anyone out. |
| `summary` | `Summary`, which prints a fit and joins those three parts into the certificate. |
| `model_facts` | The sentences and figures that the summary and the page share. |
| `small_groups` | Removing the figures that could single a person out. |
| `stored_constraints` | Storing constraints in a certificate, and rebuilding them from it. |
| `return_names` | Reading the names of returns in a policy's stored constraints. |
| `audit_schema`, `audit_summary` | The keys of an audit, and `Audit`, which prints one. |
| `page` | A certificate or an audit as an HTML page. |

Nothing here decides whether a model is certified. Saved certificates of every release must stay
readable, so code that reads one allows for the keys that an earlier release did not write.
"""
