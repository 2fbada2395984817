"""This package finds and certifies policies from logs of another policy's actions and rewards.

It has no algorithm of its own. Episodes take the place of rows, and a `PolicyEvaluator` presents
them to `algorithm.engine.run`. Start with `improving.improve_on`, which shows every step.

| Module | Holds |
| --- | --- |
| `improving`, `certify` | `improve`, and the test of a given policy, on a table of logs. |
| `objective`, `padded` | `PolicyReturn`, by which `qsa` and sweeps take episodes as arrays. |
| `logs`, `log_options` | Reading a table of logs, and the arguments that describe it. |
| `logged_steps`, `columns`, `rounding` | Reading its actions, rewards and probabilities. |
| `grouping`, `terminal` | Finding its episodes, from identifiers or from flags. |
| `fixed_split`, `features`, `given` | Its split, features and given policy. |
| `returns`, `language` | What a return is, and its names in constraints. |
| `checks` | Refusing logs that would void the promise. |
| `candidate_episodes`, `learner` | The episodes to learn from, and the family of policies. |
| `spec`, `evaluator` | The problem as the engine sees it. |
| `episodes`, `blocks` | Episodes as arrays, and the loops over their steps. |
| `importance`, `estimates` | Importance weights, and the estimates of returns that they give. |
| `reward_model`, `ridge`, `advantages` | Models of the actions' returns. |
| `multipliers`, `threads` | The search for a policy that follows those models. |
| `search`, `natural_gradient` | The search for a network, or for a function of the user's. |
| `preparation`, `plans`, `scoring` | The split and search of `improve`, and the ladder. |
| `policy`, `reporting`, `storage`, `predicting` | The certified policy, its report and its file. |
| `networks` | Encoding rows for a policy's network. |
| `continuous` | Policies whose action is a number. |
| `record` | What the policy's page and its monitor need to know of the logs. |

The mathematics of the test is in `safety.episode_bound` and `safety.episode_constraints`. It relies
on this package for the importance ratios, in `importance`, and for a loop that visits each step of
each safety episode once, in `blocks`. docs/policies.md has the proof.

`policy`, `storage` and `predicting` must load no JAX, so this file imports nothing.
"""
