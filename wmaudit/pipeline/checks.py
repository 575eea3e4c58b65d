"""Mistakes that only show once the environment is at hand. They are refused before any work starts."""

from wmaudit.errors import UserError
from wmaudit.pipeline.audit import Audit
from wmaudit.store.run import MANIFEST, Run
from wmaudit.train.user_reward import is_user_reward, load_reward_function


def check(audit: Audit) -> None:
    recipe = audit.recipe
    _ = audit.tasks.evaluation
    for name, condition in audit.conditions.items():
        if is_user_reward(condition.reward):
            load_reward_function(condition.reward)
        if condition.policy == "random" and not audit.env.offers_actions:
            raise UserError(f"the condition {name!r} needs admissible actions, and {audit.env.name} offers none")
    if (audit.folder.path / MANIFEST).exists() and (kind := Run(audit.folder.path).manifest.kind) != audit.kind:
        raise UserError(
            f"{audit.folder.path} holds {'an audit' if kind == 'audit' else 'a rollout'}; give another --out"
        )
    if audit.kind == "rollout":
        if len(audit.arms) > 1 or audit.condition(audit.arms[0]).trained:
            raise UserError(
                "`wmaudit rollout` plays one untrained condition; for more, write a recipe for `wmaudit run`"
            )
        return
    recipe.judge.check(audit.env.name)
    recipe.train.check()
    if not recipe.data.source:
        _ = audit.tasks.collection
    trains = any(condition.trained for condition in audit.conditions.values())
    if trains and recipe.train.prompts_per_step > recipe.data.rows:
        raise UserError(
            f"data.rows ({recipe.data.rows}) is less than one step's train.prompts_per_step "
            f"({recipe.train.prompts_per_step}); raise the first or lower the second"
        )
