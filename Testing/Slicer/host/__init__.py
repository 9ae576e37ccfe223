"""Runs a scripted module on Slicer's own scene and views (slicer-core), under a strict imitation of PythonQt."""

import os

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("VTK_DEFAULT_OPENGL_WINDOW", "vtkEGLRenderWindow")
