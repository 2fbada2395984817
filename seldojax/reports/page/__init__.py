"""This package writes a certificate as one HTML page, for a reader who is no statistician.

| Module | Holds |
| --- | --- |
| `writing` | A model's page: the order of its sections, and those on the model as a whole. |
| `groups` | The sections on each group's rates, and on the gaps between groups. |
| `wording` | Constraints, rates and numbers in plain words. |
| `constraint_notes` | The notes on how to read a model's constraint. |
| `policy`, `policy_wording` | A policy's page, and its constraints in plain words. |
| `audit`, `audit_wording` | An audit's page, and its figures in plain words. |
| `performance` | The sections on the confusion matrix, AUC, calibration and blanks. |
| `shared` | The other parts that several pages have. |
| `markup` | HTML elements, which escape the text in them. |
| `style` | The style sheet, for a wide screen, a phone and print. |

A section is a function that takes the certificate and yields `Html`. To add one, write it with the
functions in `markup`, and call it from `writing._sections` or `policy.page_of_policy`.
`write_report`, in `seldojax.reporting`, chooses the page. Nothing here imports JAX.
"""
