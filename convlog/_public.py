"""Every public name. The `convlog` package gives them out, and imports this module when the first one is used."""

from convlog.conversations.differences import Difference
from convlog.conversations.listing import ConversationInfo
from convlog.conversations.methods import UserInfo
from convlog.domain import commands, events
from convlog.domain.contents import message_parts
from convlog.domain.dialects import MessagePart, Reading
from convlog.domain.dialects import read as read_message
from convlog.domain.entries import Entry
from convlog.domain.events import Event
from convlog.domain.facts import Fact
from convlog.domain.feedback import Feedback
from convlog.domain.spending import Spend
from convlog.domain.tokens import estimate_tokens
from convlog.domain.tools import Approval
from convlog.domain.transcript import Transcript
from convlog.errors import (
    ApprovalError,
    ConflictError,
    DetectorError,
    ErasedError,
    Error,
    ForbiddenError,
    HeldError,
    InvalidInputError,
    ModelError,
    NotFoundError,
    PlaybackError,
    ProjectionError,
    TamperedError,
    UnavailableError,
    WrongKeyError,
)
from convlog.experiments.plans import ExperimentInfo
from convlog.experiments.reports import Experiment, ExperimentAnswer, ExperimentCase
from convlog.importing.conversations import Conversation, Outcome, SourceMessage
from convlog.importing.copying import Copied
from convlog.log import Distributed, Log, distribute, migrate, open
from convlog.past import Past
from convlog.privacy.erasure import Erasure
from convlog.privacy.record import Action
from convlog.privacy.redaction import Redaction
from convlog.privacy.scanning import Finding, Scan
from convlog.privacy.tokens import ROLES, Role, Token
from convlog.privacy.views import ViewRecorder
from convlog.projecting.embedding import Embedding
from convlog.projecting.follow import CaughtUp
from convlog.projecting.projection import Fold, Table
from convlog.projecting.reports import Rebuilt, Status
from convlog.proof.exports.reports import Covered, Evidence, Export
from convlog.proof.methods import verify_evidence
from convlog.proof.notes import Checkpoint, KeyPair, generate_signing_key, public_key_of
from convlog.proof.verdicts import FailedRow, Verdict
from convlog.proof.verify import Verification
from convlog.recording.calls import Call
from convlog.recording.recorder import CallRecorder
from convlog.recording.scopes import Recording
from convlog.repository.listing import SessionInfo
from convlog.sealing.keys import generate_key
from convlog.search.excerpts import Excerpt
from convlog.search.hits import Hit, Hits
from convlog.search.words import Words, message_text
from convlog.session import Session

__all__ = [
    "ROLES",
    "Action",
    "Approval",
    "ApprovalError",
    "Call",
    "CallRecorder",
    "CaughtUp",
    "Checkpoint",
    "ConflictError",
    "Conversation",
    "ConversationInfo",
    "Copied",
    "Covered",
    "DetectorError",
    "Difference",
    "Distributed",
    "Embedding",
    "Entry",
    "ErasedError",
    "Erasure",
    "Error",
    "Event",
    "Evidence",
    "Excerpt",
    "Experiment",
    "ExperimentAnswer",
    "ExperimentCase",
    "ExperimentInfo",
    "Export",
    "Fact",
    "FailedRow",
    "Feedback",
    "Finding",
    "Fold",
    "ForbiddenError",
    "HeldError",
    "Hit",
    "Hits",
    "InvalidInputError",
    "KeyPair",
    "Log",
    "MessagePart",
    "ModelError",
    "NotFoundError",
    "Outcome",
    "Past",
    "PlaybackError",
    "ProjectionError",
    "Reading",
    "Rebuilt",
    "Recording",
    "Redaction",
    "Role",
    "Scan",
    "Session",
    "SessionInfo",
    "SourceMessage",
    "Spend",
    "Status",
    "Table",
    "TamperedError",
    "Token",
    "Transcript",
    "UnavailableError",
    "UserInfo",
    "Verdict",
    "Verification",
    "ViewRecorder",
    "Words",
    "WrongKeyError",
    "commands",
    "distribute",
    "estimate_tokens",
    "events",
    "generate_key",
    "generate_signing_key",
    "message_parts",
    "message_text",
    "migrate",
    "open",
    "public_key_of",
    "read_message",
    "verify_evidence",
]
