int8 type
builtin_interfaces/Time timestamp
