from collections import defaultdict

from pdrscan.training import out_of_fold
from pdrscan.training.trainer import train_network


def test_training_maps_are_out_of_fold(pipeline, monkeypatch):
    training_patients = defaultdict(set)

    def record_patients(task, stage, seed, directory, context):
        training_patients[directory.name] |= {crop.sample.patient for crop in task.sampler.crops}
        return train_network(task, stage, seed, directory, context)

    monkeypatch.setattr(out_of_fold, "train_network", record_patients)
    cross_validation = pipeline.cross_validation
    maps = cross_validation.predict_maps(cross_validation.train_segmenter(), pipeline.train)
    for crop in pipeline.train:
        patients = training_patients[maps.get_segmenter_id(crop)]
        assert patients
        assert crop.sample.patient not in patients
