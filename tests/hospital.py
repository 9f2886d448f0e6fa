"""A site in this process, with the hub played by the test."""

import time
import tomllib

import tomli_w

from fedpath.bundle import sha256
from fedpath.messages.enrolment import Coordinator, Invitation
from fedpath.messages.replies import Refusal, Reply
from fedpath.messages.signing import Signed, create_key, public_pem
from fedpath.messages.tasks import Compare, Job, Parts, Score, Task, Train, Validate
from fedpath.models.parts import split_weights
from fedpath.plan.schema import Evaluation, Plan
from fedpath.plan.training import Mining, Training
from fedpath_client.agent.answering import Answerer
from fedpath_client.site import KEY_FILE, Site
from helpers import PATCHES, random_model, write_patch_site

TRAIN = Train(run="0" * 32, round=1, seed=0, training=Training(), mining=Mining(first_round=1))
VALIDATE = Validate(evaluation=Evaluation(bootstrap_samples=200, permutations=200))
COMPARE, SCORE = (kind(evaluation=VALIDATE.evaluation) for kind in (Compare, Score))
PLAN = Plan(
    name="spots",
    model={"architecture": "patch-cnn", "base": "random"},
    recipe=PATCHES,
    mining=TRAIN.mining,
    evaluation=VALIDATE.evaluation,
)


class Gateway:
    def __init__(self):
        self.held, self.fetched, self.sent, self.told, self.wants = {}, [], [], [], True

    def fetch(self, digest, path):
        self.fetched.append(digest)
        path.write_bytes(self.held[digest])

    def send(self, _, weights):
        assert b"SECRET" not in weights
        self.sent.append(weights)

    def is_wanted(self, progress):
        self.told.append(progress)
        return self.wants


class Hospital:
    def __init__(self, folder, role, splits, **settings):
        self.manifest = write_patch_site(folder / "data", splits, 0) / "manifest.csv"
        self.hub_key, self.link = create_key(folder / "hub.key"), Gateway()
        hub = Coordinator(address="", certificate_authority="", public_key=public_pem(self.hub_key))
        create_key(folder / KEY_FILE)
        invitation = Invitation(site="a", role=role, token="", coordinator=hub)
        self.site = Site.create(folder, invitation, self.manifest)
        self.configure(**settings)
        self.site = Site.open(folder)

    def configure(self, **settings):
        """As its admin would, without a restart."""
        file = self.site.folder / "site.toml"
        file.write_text(tomli_w.dumps(tomllib.loads(file.read_text()) | settings))

    def task(self, work, models, site="a", plan=PLAN):
        halves = [split_weights(model) for model in models]
        self.link.held |= {sha256(blob): blob for pair in halves for blob in pair if blob}
        parts = [Parts(frozen=held and sha256(held), trained=sha256(own)) for held, own in halves]
        job = Job(plan=plan, work=work, models=[model.spec for model in models], parts=parts)
        return Task(site=site, job=job, issued_at=time.time(), expires_at=time.time() + 600)

    def answer(self, task, key=None):
        """Only files carry anything from one task to the next."""
        signed = Signed.seal(task, key or self.hub_key)
        reply = Answerer(self.site, self.link)(signed)
        assert "SECRET" not in reply.body
        return reply.open(Reply, public_pem(self.site.key)).result

    def ask(self, work, seeds=(0,), site="a", key=None, plan=PLAN):
        models = [random_model(PATCHES, seed=seed) for seed in seeds]
        return self.answer(self.task(work, models, site, plan), key)


def refused(reason):
    return Refusal(reason=reason)
