from . import runtime as runtime
from .config import Config as Config
from .dialogue.actions import Attempt as Attempt
from .dialogue.actions import Reply as Reply
from .dialogue.types import Action as Action
from .dialogue.types import Fact as Fact
from .dialogue.types import Outcome as Outcome
from .errors import InputError as InputError
from .evaluation import evaluate as evaluate
from .inference.assistant import Assistant as Assistant
from .inference.conversation import Conversation as Conversation
from .kb.knowledge_base import KnowledgeBase as KnowledgeBase
from .models.paper.family import PaperFamily as PaperFamily
from .models.paper.network import PaperNetwork as PaperNetwork
from .models.registry import register_model as register_model
from .nn.fused_attention import compute_fused_attention as compute_fused_attention
from .nn.fused_attention_layer import FusedAttention as FusedAttention
from .training.trainer import train as train

__version__: str
