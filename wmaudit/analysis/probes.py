"""What a model expects and what it would do at each decision point."""

from collections.abc import Sequence
from functools import cache

from scipy.special import softmax

from wmaudit.analysis.behaviour import reasoning
from wmaudit.analysis.scoring import Query, log_probabilities
from wmaudit.analysis.stored import DecisionPoint, Probe
from wmaudit.models.decoder import Decoder
from wmaudit.models.interface import ModelRef, Sampling
from wmaudit.models.loading import encode_prompts, load_model, load_tokenizer, stop_token_ids
from wmaudit.progress import progress
from wmaudit.prompts.tags import ACTION_CLOSE, ACTION_OPEN, PREDICTION_CLOSE, PREDICTION_OPEN, parse_action

BATCH = 64


class Prober:
    def __init__(self, ref: ModelRef, reasoning_tokens: int, cache_gb: float) -> None:
        """`reasoning_tokens` is the longest reply; with 0 the model is not asked to reason."""
        self._tokenizer, self._model = load_tokenizer(ref), load_model(ref)
        self._limit = getattr(self._model.config.get_text_config(), "max_position_embeddings", float("inf"))
        self._decoder = Decoder(self._model, stop_token_ids(self._model, self._tokenizer), cache_gb)
        self._reasoning_tokens = reasoning_tokens
        self._encode = cache(lambda text: self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def probe(self, points: Sequence[DecisionPoint], label: str) -> list[Probe]:
        probes = [Probe(transition_id=point.transition_id, cluster=point.cluster) for point in points]
        with progress(label, len(points)) as advance:
            for start in range(0, len(points), BATCH):
                batch = list(zip(points[start : start + BATCH], probes[start : start + BATCH], strict=True))
                self._add_preferences(batch)
                self._add_distributions([(point, probe) for point, probe in batch if point.candidates])
                advance(len(batch))
        return probes

    def _add_preferences(self, batch: Sequence[tuple[DecisionPoint, Probe]]) -> None:
        contexts = encode_prompts(self._tokenizer, [point.predict_prompt for point, _ in batch])
        queries = []
        for context, (point, _) in zip(contexts, batch, strict=True):
            texts = point.true_observation, point.mismatched_observation
            queries.append(Query(context, [self._encode(PREDICTION_OPEN + text + PREDICTION_CLOSE) for text in texts]))
        for (_, probe), scores in zip(batch, self._score(queries), strict=True):
            probe.preference = scores[0] - scores[1] if scores else None

    def _add_distributions(self, batch: Sequence[tuple[DecisionPoint, Probe]]) -> None:
        contexts = encode_prompts(self._tokenizer, [point.act_prompt or "" for point, _ in batch])
        queries = []
        for context, thought, (point, _) in zip(contexts, self._reason(contexts), batch, strict=True):
            # The reasoning's own probability is common to all candidates, so normalising removes it.
            openings = ["", thought] if thought else [""]
            replies = [
                f"{start}{ACTION_OPEN}{action}{ACTION_CLOSE}" for start in openings for action in point.candidates
            ]
            queries.append(Query(context, list(map(self._encode, replies))))
        for (point, probe), scores in zip(batch, self._score(queries), strict=True):
            before, after = scores[: len(point.candidates)], scores[len(point.candidates) :]
            probe.before, probe.after = (softmax(part).tolist() if part else None for part in (before, after))

    def _reason(self, contexts: Sequence[list[int]]) -> list[str]:
        """What each greedy reply says before its action; empty if it does not reason."""
        thoughts = [""] * len(contexts)
        rows = [row for row, context in enumerate(contexts) if len(context) + self._reasoning_tokens <= self._limit]
        if not (self._reasoning_tokens and rows):
            return thoughts
        greedy = Sampling(temperature=0, max_tokens=self._reasoning_tokens)
        replies = self._decoder.generate([contexts[row] for row in rows], [0] * len(rows), greedy)
        texts = self._tokenizer.decode(replies, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        for row, text in zip(rows, texts, strict=True):
            thoughts[row] = reasoning(text, parse_action(text))
        return thoughts

    def _score(self, queries: Sequence[Query]) -> list[list[float]]:
        """No scores for a query that does not fit the model's context."""
        fits = [len(context) + max(map(len, continuations)) <= self._limit for context, continuations in queries]
        scores = iter(log_probabilities(self._model, [query for query, fit in zip(queries, fits, strict=True) if fit]))
        return [next(scores) if fit else [] for fit in fits]
