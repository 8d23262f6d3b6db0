# rosidl generates `kv_gesture_ros.msg` in another folder; this joins the two.
__path__ = __import__("pkgutil").extend_path(__path__, __name__)
