"""The training loss."""

from torch import Tensor

from KneeSegLib.network.blocks import BLOCK_SIZE

_PRESENCE_VOXELS = 1500


def compute_loss(
    logits: Tensor, target: Tensor, dice_weights: Tensor, consistency: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Compute cross-entropy plus squared Dice. Both are minimal where probabilities equal partial-volume fractions.

    Args:
        logits: (batch, classes * 8, d, h, w).
        target: (batch, d, h, w, classes, 8) as uint8 fractions, all zero where nothing was acquired.
        dice_weights: The weight of each class.
        consistency: The weight, relative to Dice, of the disagreement between examples 2n and 2n + 1, which must
            then show one knee in two contrasts.

    Returns:
        The loss, and for the log the cross-entropy followed by each class's Dice.
    """

    def sum_voxels(values: Tensor) -> Tensor:
        return values.flatten(1, 3).flatten(2).sum(dim=1).view(len(values), -1, BLOCK_SIZE).sum(dim=2)

    target = target.float() / 255
    log_probabilities = logits.permute(0, 2, 3, 4, 1).unflatten(-1, (-1, BLOCK_SIZE)).float().log_softmax(dim=-2)
    is_acquired = target.sum(dim=-2, keepdim=True)
    probabilities = log_probabilities.exp() * is_acquired
    target_size = sum_voxels(target.square())
    sizes = sum_voxels(probabilities.square()) + target_size + 1
    overlaps, presence = 2 * sum_voxels(probabilities * target), (target_size / _PRESENCE_VOXELS).clamp(max=1)
    presence_sum = presence.sum(dim=0) + 0.01
    dice = ((overlaps / sizes * presence).sum(dim=0) + 0.01) / presence_sum
    # Dice is undefined for an absent class. Without the second term, drawing one from expectation would cost little.
    squared_errors = sizes - overlaps
    errors = 1 - dice + ((1 - presence) * squared_errors / (squared_errors + _PRESENCE_VOXELS)).mean(dim=0)
    if consistency:
        residuals = probabilities - target  # the two targets cancel wherever both scans were acquired
        difference = (residuals[0::2] - residuals[1::2]) * is_acquired[0::2] * is_acquired[1::2]
        disagreement = sum_voxels(difference.square()) / (sizes[0::2] + sizes[1::2]).detach()
        errors = errors + consistency * (disagreement * (presence[0::2] + presence[1::2])).sum(dim=0) / presence_sum
    cross_entropy = -sum_voxels(target * log_probabilities).sum() / is_acquired.numel()
    metrics = dice.detach().clone()
    metrics[0] = cross_entropy.detach()
    return 3 * cross_entropy + (errors * dice_weights).sum(), metrics
