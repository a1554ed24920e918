"""The steps from an owner's draft to a live tool: what authors, reviewers and admins do with proposals.

    draft ──send──▶ in review ──publish──▶ live
      ▲──withdraw────┘  │  ▲
                        ▼  └─send──┐
                 changes requested ┘

`authoring` has the owner's steps and `publishing` the reviewer's. `review` works out what a reviewer is shown,
and `stages` says where a tool stands. The proposals themselves are stored by `registry.proposals`.
"""
