"""A camera's frames on their way to a preview window."""

import numpy as np
import pytest
from PyQt5.QtCore import QCoreApplication, QObject, Qt, pyqtSignal
from PyQt5.QtGui import QImage


class Camera(QObject):
    captured = pyqtSignal(QImage)

    def capture(self, brightness, width=1280, height=720):
        pixels = np.full((height, width, 3), brightness, np.uint8)
        self.captured.emit(QImage(pixels.data, width, height, 3 * width, QImage.Format_RGB888))


class Preview(QObject):
    def __init__(self, camera, delivery):
        super().__init__()
        self.shown = []
        camera.captured.connect(self.show, delivery)

    def show(self, frame):
        self.shown.append(frame.scaled(160, 90))


@pytest.fixture(scope="module")
def application():
    return QCoreApplication([])


def test_thumbnail_size(application):
    camera = Camera()
    preview = Preview(camera, Qt.DirectConnection)
    camera.capture(0)
    assert preview.shown[0].width() == 160


def test_brightness(application):
    camera = Camera()
    preview = Preview(camera, Qt.DirectConnection)
    camera.capture(200)
    assert preview.shown[0].pixelColor(0, 0).red() == 200


def test_busy_window(application):
    camera = Camera()
    preview = Preview(camera, Qt.QueuedConnection)
    for brightness in range(3):
        camera.capture(brightness, 1920, 1080)
    application.processEvents()
    assert len(preview.shown) == 3


def test_nothing_captured(application):
    assert Preview(Camera(), Qt.QueuedConnection).shown == []
