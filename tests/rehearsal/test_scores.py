import pytest

from voxlint.source.rehearsal.checkpoints import renaming
from voxlint.source.rehearsal.scores import scores_in


@pytest.mark.parametrize(
    "line, scores",
    [
        ("current epoch: 2 current mean dice: 0.9000 best mean dice: 0.95 at epoch: 2", [("current mean dice", 0.9)]),
        ("Val 3/10 , Dice_TC: 0.5 , Dice_WT: tensor(0.25) , time 1.20s", [("Dice_TC", 0.5), ("Dice_WT", 0.25)]),
        ("Epoch[4] Metrics -- val_mean_dice: 1.0000", [("val_mean_dice", 1.0)]),
        ("{'loss': 0.3, 'mIoU': 0.75, 'hd95': np.float64(3.5)}", [("mIoU", 0.75), ("hd95", 3.5)]),
        ("epoch 12 accuracy 97.5%", [("accuracy", 97.5)]),
        ("dice class 1: 0.5 | valAcc=1e0", [("dice class 1", 0.5)]),
        ("dice@0.5: 0.75", [("dice@0.5", 0.75)]),
        ("Dice improved from 0.0000 to 1.0000", []),
        ("dice_loss: 0.2, dice weight 0.5, accumulation 2.0, lr 0.001, dice_0.5.pth", []),
    ],
)
def test_scores_are_told_by_their_names(line, scores):
    assert [(score.name, score.value) for score in scores_in(line) if score.kind != "loss"] == scores


def test_a_score_of_training_is_told_from_one_of_validation():
    assert [score.is_of_training for score in scores_in("train dice 0.5, val dice 0.4")] == [True, False]
    assert next(scores_in("Training epoch 3 | dice 0.5")).is_of_training


@pytest.mark.parametrize("old, new", [("module.", ""), ("", "encoder."), ("module.backbone.", "net.")])
def test_the_prefix_that_keeps_a_checkpoint_from_loading(old, new):
    keys = [f"layer{n}.conv.{kind}" for n in range(5) for kind in ("weight", "bias")]
    assert renaming([new + key for key in keys], [old + key for key in keys]) == (old, new)
    assert renaming(keys, ["epoch", "state_dict"]) is None
