"""A short job for each library that imports ONNX Runtime itself. They know nothing of Tenun.

`python onnx_library_jobs.py JOB FILE` saves a job's results. Its inputs are in the current folder.
"""

import sys
import wave

import numpy as np

SENTENCE = "The quick brown fox jumps over the lazy dog."


def read_speech():
    """At 16 kHz, between two seconds of faint noise."""
    with wave.open("speech.wav") as file:
        samples, rate = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15, file.getframerate()
    resampled = np.interp(np.arange(0, samples.size, rate / 16000), np.arange(samples.size), samples)
    padded = np.pad(resampled, 16000)
    return np.float32(padded + np.random.default_rng(0).normal(0, 1e-3, padded.size))


def load_voice():
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    files = [hf_hub_download("rhasspy/piper-voices", file) for file in (name, f"{name}.json")]
    # The runtimes draw different noise.
    return PiperVoice.load(*files), SynthesisConfig(noise_scale=0, noise_w_scale=0)


def piper():
    voice, config = load_voice()
    chunks = voice.synthesize(f"{SENTENCE} Then it rests.", config)
    return {"audio": np.concatenate([chunk.audio_float_array for chunk in chunks])}


def silero_vad():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, audio = load_silero_vad(onnx=True), torch.from_numpy(read_speech())
    spans = [[span["start"], span["end"]] for span in get_speech_timestamps(audio, model)]
    rates = {"16 kHz": model.audio_forward(audio, 16000), "8 kHz": model.audio_forward(audio[::2], 8000)}
    return {"spans": spans} | {rate: chances.numpy() for rate, chances in rates.items()}


def faster_whisper():
    """ONNX Runtime finds the speech, and CTranslate2 transcribes it."""
    from faster_whisper import WhisperModel, vad

    audio = read_speech()
    segments = list(WhisperModel("whisper", "cpu").transcribe(audio, "en", beam_size=1, vad_filter=True)[0])
    return {
        "text": [segment.text for segment in segments],
        "times": [[segment.start, segment.end] for segment in segments],
        "chances": vad.get_vad_model()(audio[: audio.size // 512 * 512]),
    }


def rapidocr():
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    page = Image.new("RGB", (640, 240), "white")
    text = "The quick brown fox\njumps over\n13 lazy dogs"
    ImageDraw.Draw(page).multiline_text((30, 20), text, "black", ImageFont.load_default(44), spacing=24)
    result = RapidOCR()(np.array(page))
    return {"text": result.txts, "scores": result.scores, "boxes": result.boxes}


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    texts = [SENTENCE, "Short.", 9 * SENTENCE, "A tensor compiler", "under ONNX"]
    return {"vectors": list(TextEmbedding(name, cache_dir="fastembed").embed(texts, batch_size=2))}


def rembg():
    from rembg import new_session, remove
    from skimage import data

    session = new_session("u2net_custom", model_path="saliency.onnx")
    return {"cutout": remove(data.astronaut(), session=session) / 255}


def insightface():
    import pickle

    from insightface.app import FaceAnalysis
    from insightface.data import get_image

    analysis = FaceAnalysis("faces")
    analysis.prepare(ctx_id=-1, det_size=(320, 320))
    recognizer = analysis.models["recognition"]
    recognizer.session = pickle.loads(pickle.dumps(recognizer.session))
    faces = analysis.get(get_image("t1"), max_num=3)
    return {key: [face[key] for face in faces] for key in ("bbox", "det_score", "embedding")}


if __name__ == "__main__":
    np.savez(sys.argv[2], **globals()[sys.argv[1]]())
