"""For `pip install .`, which gives everything that needs no ROS. colcon uses CMakeLists.txt."""

from setuptools import setup

setup()
