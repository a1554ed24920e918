"""An owner's work waits here, as a `Proposal`, until it is published.

    draft ──send──▶ in review ──publish──▶ live
      ▲──withdraw────┘  │  ▲
                        ▼  └─send──┐
                 changes requested ┘

`life` has the owner's steps, `publishing` the reviewer's, and `stages` says where a tool stands. `apply_changes`, which
the API calls, sends an owner's entry for review at once.

An entry is the whole of what is wanted. To build on the open proposal of its name, start from `entries.working_entry`.
It may name services and capabilities that are themselves proposed; `scope.Scope(person).services` has the services to
offer. A proposed credential keeps its secret when a later entry gives none.

Only live rows are called, so an address is accepted once its service or credential is published.
`scope.may_fetch` says whether a URL may be fetched for an import.
"""
