# Downloads Fashion-MNIST from its publisher.
# usage: cmake -D FOLDER=path -P cmake/fashion_mnist.cmake
# The environment variable LAMINA_FASHION_MNIST_URL names a mirror.
cmake_minimum_required(VERSION 3.21)
include("${CMAKE_CURRENT_LIST_DIR}/download.cmake")

set(url "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion")
if(DEFINED ENV{LAMINA_FASHION_MNIST_URL})
  set(url "$ENV{LAMINA_FASHION_MNIST_URL}")
endif()

function(download_part name md5)
  lamina_download("${url}/${name}" "${FOLDER}/${name}" MD5 ${md5}
    "Install the package dataset-fashion-mnist (Debian and Ubuntu), or put the four .gz files of \
https://github.com/zalandoresearch/fashion-mnist (data/fashion) in ${FOLDER}, or name a folder \
that has them: scripts/quickstart FOLDER")
endfunction()

# The checksums are those in the publisher's README.
download_part(train-images-idx3-ubyte.gz 8d4fb7e6c68d591d4c3dfef9ec88bf0d)
download_part(train-labels-idx1-ubyte.gz 25c81989df183df01b3e8a0aad5dffbe)
download_part(t10k-images-idx3-ubyte.gz bef4ecab320f06d8554ea6380940ec79)
download_part(t10k-labels-idx1-ubyte.gz bb300cfdad3c16e7a12a480ee83cd310)
