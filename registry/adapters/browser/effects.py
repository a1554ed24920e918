"""What a visit may have done so far, which decides what its failure means."""

from dataclasses import dataclass

from registry.adapters.errors import AdapterError, NoAnswer, NotSent, ServiceFault


@dataclass
class Effects:
    read_only: bool
    # A write with no click or key press is made by opening a page or entering a value.
    acts_by_looking: bool = False
    # Requests with an unsafe method, and those of them that are not known to only read.
    posts: int = 0
    submissions: int = 0
    # Something was done that a site may act on without any such request, as through a link.
    touched: bool = False
    # A request has left since then.
    followed: bool = False
    # The steps have gone on past something that may have acted, so no later refusal can be about that.
    lasting: bool = False

    def sending(self, posting: bool, submits: bool) -> None:
        self.posts += posting
        self.submissions += submits
        self.touched |= self.acts_by_looking
        self.followed |= self.touched

    def going_on(self) -> None:
        self.lasting |= bool(self.submissions) or self.followed

    def turned_away(self, submits: bool = True) -> None:
        """The site did not take what was sent last."""
        self.posts = max(0, self.posts - 1)
        if submits:
            self.submissions = max(0, self.submissions - 1)
            self.touched = self.followed = False

    def meaning_of(self, error: AdapterError) -> AdapterError:
        """The error as it holds for the whole visit, and not only for one request or step."""
        if self.read_only:
            if not (self.posts or self.touched):
                return error
            # Neither a retry nor a new login may send the form again.
            final = not error.transient and error.code != "service_auth_failed"
            return error if final else _as(ServiceFault, error, transient=False)
        if not (self.submissions or self.touched or self.lasting):
            return _as(NotSent, error, error.transient) if error.may_have_acted else error
        if error.may_have_acted:
            return error
        return _as(NoAnswer if isinstance(error, NotSent) else ServiceFault, error, transient=False)


def _as(kind: type[AdapterError], error: AdapterError, transient: bool) -> AdapterError:
    evidence = {"status": error.status, "content_type": error.content_type, "body": error.body}
    return kind(error.message, code=error.code, transient=transient, **evidence)
