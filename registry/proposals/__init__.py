"""What an owner asks for waits here until it is published.

    outcome = apply_changes(author, items)      # the same call for admins and owners
    outcome.changes                             # in effect now: for an owner, descriptions, tags and examples
    outcome.proposals                           # validated and waiting, each with the `id` of its `Proposal`

An entry is the whole of what is wanted, and replaces the pending one of its name. To build on that, start from
`entries.working_entry`. It may name services and capabilities that are pending; `scope.Scope(person).services` has
the services to offer. A pending credential keeps its secret when a later entry gives none.

    reviews = review.reviews_of(proposals)      # .before, .after, .capability, .concerns, .obstacles, .token
    publishing.publish(author, {review.proposal.pk: review.token for review in reviews})
    publishing.decline(author, ids, reason)
    publishing.withdraw(author, ids)

Only live rows are called, so an address is accepted once its service or credential is published.
`scope.may_fetch` says whether a URL may be fetched for an import.
"""
