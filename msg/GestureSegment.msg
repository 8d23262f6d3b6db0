# One whole gesture, from `start` up to, but not including, `end`.
std_msgs/Header header
builtin_interfaces/Time start
builtin_interfaces/Time end
uint8 id
string label
float32 confidence  # the mean over its ticks; 1 in an annotation
