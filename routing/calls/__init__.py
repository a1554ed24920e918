"""What happens to a call. To follow one, read `gate`, `checks`, `admission`, `execution`, `attempt` and `endings`.

The row:           `models`, `states`, `transitions`, `timeline`, `reading`
Getting in:        `request`, `parameters`, `authentication`, `capacity`, `holds`, `duplicates`, `console_tests`,
                   `subscriptions`
Running:           `tasks`, `claims`, `targets`, `logins`, `jobs`, `fallbacks`, `listeners`
Workflows' runs:   `plans`, `run_admission`, `runs`
Reporting:         `envelope`, `failures`, `notices`, `receipts`, `waiting`, `paging`, `history`, `sensitive`
After a failure:   `keeper`, `leases`, `sweeper`, `kept_answers`, `late_outcomes`, `restored`
What people do:    `visibility`, `payloads`, `interventions`, `admin`
Letting go:        `retention`, `erasure`, `tombstones`
"""
