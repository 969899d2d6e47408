# Lets CPack make lamina-VERSION.tar.gz and .zip, which hold what is installed.

# The targets `install` and `package`, and CPack itself, would otherwise build everything first.
set(CMAKE_SKIP_INSTALL_ALL_DEPENDENCY ON)
set(CMAKE_SKIP_PACKAGE_ALL_DEPENDENCY ON)

set(CPACK_GENERATOR TGZ ZIP)
set(CPACK_PACKAGE_FILE_NAME lamina-${lamina_version})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "${lamina_description}")
# Out of its usual place this adds no target package_source, which would pack build folders too.
set(CPACK_SOURCE_OUTPUT_CONFIG_FILE "${generated}/CPackSourceConfig.cmake")
include(CPack)
