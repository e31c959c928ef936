"""What a sampler may know about the tokens."""

from samplers.vocabulary.vocabulary import StandInVocabulary as StandInVocabulary
from samplers.vocabulary.vocabulary import Vocabulary as Vocabulary
from samplers.vocabulary.vocabulary import end_token_phrases as end_token_phrases
from samplers.vocabulary.vocabulary import index_if_read as index_if_read
from samplers.vocabulary.vocabulary import known_end_tokens as known_end_tokens
from samplers.vocabulary.vocabulary import known_index as known_index
from samplers.vocabulary.vocabulary import split_characters as split_characters
